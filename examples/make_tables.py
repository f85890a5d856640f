"""Write the generated tables of the manual's worked jobs into the current folder."""

import csv
import math
import random
from pathlib import Path

DISTRICTS = {"centre": 4200, "harbour": 3500, "hillside": 3100, "outskirts": 2200}


def pump(number, draw):
    """Few fail. `repair` is known only afterwards, so it gives the class away."""
    age, seal = draw.randint(1, 20), draw.choice(["rubber", "ceramic", "steel"])
    vibration, temperature = draw.lognormvariate(1, 0.4), draw.gauss(60, 8)
    wear = 1.4 * vibration + 0.12 * age + 0.2 * max(temperature - 62, 0) * (2 if seal == "rubber" else 1)
    failed = draw.random() < 1 / (1 + math.exp(12 - wear))
    return {
        "pump_id": f"P{number:04}",
        "age": age,
        "vibration": round(vibration, 2),
        "temperature": "" if draw.random() < 0.04 else round(temperature, 1),
        "flow": round(draw.gauss(120, 15)),
        "seal": seal,
        "repair": "ordered" if failed else "none",
        "state": "failed" if failed else "sound",
    }


def house(number, draw):
    district, area = draw.choice(list(DISTRICTS)), round(draw.lognormvariate(4.6, 0.3))
    built, garage = draw.randint(1920, 2020), draw.random() < 0.4
    value = DISTRICTS[district] * area * (1 + 0.002 * (built - 1970)) + 18_000 * garage
    return {
        "house_id": f"H{number:04}",
        "district": district,
        "area": area,
        "rooms": max(1, round(area / 28 + draw.gauss(0, 0.6))),
        "built": built,
        "garage": "yes" if garage else "no",
        "price": int(round(value * draw.lognormvariate(0, 0.06), -3)),
    }


def write(name, rows, without=()):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, [key for key in rows[0] if key not in without], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def main():
    draw = random.Random(0)
    pumps = [pump(number, draw) for number in range(1, 3011)]
    # A typing error for the audit to find.
    pumps[700]["flow"] *= 10
    write("pumps.csv", pumps[:3000])
    write("new-pumps.csv", pumps[3000:], without=("repair", "state"))
    houses = [house(number, draw) for number in range(1, 1206)]
    write("houses.csv", houses[:1200])
    write("new-houses.csv", houses[1200:], without=("price",))


if __name__ == "__main__":
    main()
