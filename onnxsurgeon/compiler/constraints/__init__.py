"""From tensors of the integer program to the gates of one part, and from those to an ONNX file for ezkl.

    assembly (with gadgets, packing, challenges and writer) -> gates -> checker -> schedule, emit -> readback

For soundness, audit `gates`, `checker` and `readback`. They trust nothing else here: a fault in a gadget can make
`compile` fail, but cannot give a prover a choice. For privacy, add `noise`. `layout` and `cost` predict what a part costs.
"""
