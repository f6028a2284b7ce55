"""Decorrelation by structured sparsity (Jayaraman, Sha and Grauman, CVPR 2014)."""
