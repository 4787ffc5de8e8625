"""Volume file formats, atomic writes, slice thickness metadata, and scan and subject discovery."""
