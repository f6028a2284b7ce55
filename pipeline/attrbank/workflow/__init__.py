"""What takes several results: the stages in turn, two rounds, sweeps and studies."""
