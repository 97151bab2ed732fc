"""Lets the unchanged CuPy wheel run with no GPU, by answering its calls to CUDA on the host. It is never a GPU run.

Just before CuPy is first imported, `linking` points its calls at libhostcuda.so, which the .cpp files make. NVRTC is
the real one, and `ptx` translates its output to C. docs/gpu.md says what this can and cannot show.
"""

import sys


class _BeforeCuPy:
    """An import hook that finds nothing. Other programs in the environment pay for no more than it."""

    done = False

    def find_spec(self, name, path=None, target=None):
        if name in ("cupy", "cupy_backends") and not self.done:
            self.done = True
            from .linking import redirect

            redirect()


def install():
    """Called by the .pth file that `build` writes, and so in every process of that environment."""
    sys.meta_path.insert(0, _BeforeCuPy())
