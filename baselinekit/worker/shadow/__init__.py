"""Running a key's shadow: each torch operation as it is, and again in float64.

The fixture sees only its own tensors, in their own dtypes, so it takes the branches that the real run takes.
Whatever is decided from a float (an index, a mask, a Python number) is decided from its float64 twin. The run
in the fixture's dtypes is the *replay*: it differs from the twins by rounding alone, and never by a flipped
decision, so its distance from them measures its precision.

Unlike the rest of the worker, these modules import torch at once.
"""

import torch  # noqa: F401 (first, since setting it up needs the modules of ours that would import it)
