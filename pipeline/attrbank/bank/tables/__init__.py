"""Users' tables beside a bank: corrected labels, new attributes and new images."""
