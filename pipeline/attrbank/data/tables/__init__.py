"""Users' own files of labels and boxes."""
