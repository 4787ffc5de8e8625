"""DICOM: parsing frames, grouping them into stacks, reading volumes and exporting derived series."""
