"""The network, stage 1 and GOAT. `stage1` and `stage2` import torch only when there is work to do."""
