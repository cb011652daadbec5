from onnxsurgeon.cli.app import main

main()
