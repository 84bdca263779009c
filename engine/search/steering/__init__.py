"""Searches whose next tokens depend on what each beam has written, or on how the others fare.

The device still ranks the pairs. A `Guide` on the host reads the best of them and decides.
"""
