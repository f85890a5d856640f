"""The additive model: one shape function per column, plus pairwise interaction terms. See docs/tuning.md."""
