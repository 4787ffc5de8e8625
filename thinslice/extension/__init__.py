"""The Slicer side: MRML nodes, the shared panel and the worker process."""
