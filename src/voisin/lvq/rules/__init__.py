"""The learning rules, one per module. A new rule must be added to `RULES` and to `settings.ALGORITHMS`.

In the formulas, x is the training row, w is a prototype and d is their squared distance. α is the learning
rate, which decays linearly to 0 over the training run unless the rule states otherwise.
"""

from voisin.lvq.rules import glvq, gmlvq, grlvq, lgmlvq, lvq1, lvq3, lvq21, olvq1, rslvq

RULES = {
    "lvq1": lvq1.RULE,
    "olvq1": olvq1.RULE,
    "lvq21": lvq21.RULE,
    "lvq3": lvq3.RULE,
    "glvq": glvq.RULE,
    "grlvq": grlvq.RULE,
    "gmlvq": gmlvq.RULE,
    "lgmlvq": lgmlvq.RULE,
    "rslvq": rslvq.RULE,
}
