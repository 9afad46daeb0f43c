"""The FITS format: headers, rows of plain and compressed images, and checksums."""
