"""The scales of ezkl's fixed point. It holds a number as an integer times 2^-scale."""

LOWEST_SCALE, HIGHEST_SCALE = 4, 20  # what `tune` chooses from; a rule must be right at all of them
WORKING_SCALE = 7  # ezkl's default. Rows are predicted at it, and it stands for "the user's scale"
REFERENCE_SCALE = 12  # at which precision is judged, and witnesses are compared with onnxruntime
REFERENCE_LEGS = 3
LEG_BITS = 14  # of ezkl's default decomposition base
