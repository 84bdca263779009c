"""`scripts/gpu-check`: what to run first on a GPU, within nine minutes and with no network.

`__main__` starts each of `steps` in a process of its own. They append their results to the
`journal`, from which the `report` is written and a later run resumes.
"""
