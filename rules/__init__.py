"""The catalogue: one module per family of rewrites. Modules named _* hold what families share."""
