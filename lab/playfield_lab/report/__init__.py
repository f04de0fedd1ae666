"""Reports: runs and studies as one page, and as CSV files."""
