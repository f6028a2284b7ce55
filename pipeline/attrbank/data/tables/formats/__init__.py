"""Label and box files of every format as one `Sheet` of plain rows. A format is one file."""
