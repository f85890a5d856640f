"""Run the named benchmarks, or all of them, sequentially and each in a separate process.

Usage: python -m benchmarks [--avx2 | --native] [NAME ...]

By default each benchmark runs with the settings used for the manual. --avx2 restricts Voisin and its peers to
AVX2 instructions in every benchmark, and --native in none. A failure does not stop the remaining benchmarks.
"""

import os
import subprocess
import sys

from voisin.jit.numba_internals import get_target_features

AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# Both map a benchmark name to its module and arguments. The first are restricted to AVX2 by default.
AVX2_BENCHMARKS = {
    "knn": "knn",
    "one-core": "knn letter shuttle ticdata",
    "variety": "variety",
    "long": "variety --long",
    "random_shapes": "random_shapes",
    "neighbors": "neighbors",
    "growth": "growth",
    "study": "study",
    "lvq-peers": "lvq r sklvq prosemble",
}
NATIVE_BENCHMARKS = {
    "lvq": "lvq accuracy",
    "methods": "methods",
    "commands": "commands",
    "latency": "latency",
    "threads": "threads",
    "limit": "limit",
    "reading": "reading",
    "json_lines": "json_lines",
    "evaluation": "evaluation",
    "checks": "checks",
    "scale": "scale",
    "tuning_speed": "tuning_speed",
    "tuning_accuracy": "tuning_accuracy",
    "boosting": "boosting",
    "regression": "regression",
    "ranges": "ranges",
}
BENCHMARKS = AVX2_BENCHMARKS | NATIVE_BENCHMARKS


def set_single_core_affinity():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def main(arguments):
    names = [name for name in arguments if name not in ("--avx2", "--native")] or list(BENCHMARKS)
    if unknown_names := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark: {', '.join(unknown_names)}. Choose from: {', '.join(BENCHMARKS)}.")
    # Inherited OPENBLAS_* variables could slow down the peers' BLAS.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    can_restrict_to_avx2 = "--native" not in arguments and "avx2" in get_target_features()
    failed_names = []
    for name in names:
        module, *module_arguments = BENCHMARKS[name].split()
        is_restricted = can_restrict_to_avx2 and (name in AVX2_BENCHMARKS or "--avx2" in arguments)
        print(f"\n## {name}{', restricted to AVX2' if is_restricted else ''}\n", flush=True)
        process = subprocess.run(
            [sys.executable, "-m", f"benchmarks.{module}", *module_arguments],
            env=environment | AVX2_ENVIRONMENT if is_restricted else environment,
            preexec_fn=set_single_core_affinity if name == "one-core" else None,
        )
        if process.returncode:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"These benchmarks failed: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
