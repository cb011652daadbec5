"""All code that calls onnxruntime, tract and ezkl, and that knows their quirks.

Each of the three can abort its process, so they run in child processes. `child` starts a function in one,
`pool` keeps those processes for reuse, `worker` is what runs in them, and `pipes` carries their messages. `system`
refuses a system that cannot do the work. The other modules hold the functions to start.
"""
