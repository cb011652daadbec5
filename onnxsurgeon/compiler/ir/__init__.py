"""The integer program, which is the compiler's intermediate representation. docs/design.md specifies it.

`program` holds the data types, and `operations` the rules of each operation. The builder, the verifier, the interpreter
and the printer all work from those rules. Nothing here knows of ONNX or of ezkl.
"""
