"""Reading and writing the files that vectors and labels come in.

`source` opens any input and `output` any output. `fps`, `molecules`, `labels` and `saved` each read one kind of file.
For molecules, `sdf` and `smiles` find the records.
For a text table, `tables` splits the rows, and `smiles` or `label_layout` chooses the columns with `columns`.
`id_lists` takes just the ids from any of those.
"""

import lazy_loader

# The public names are listed in __init__.pyi, so that opening a saved library does not import the text readers.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
