# Four trials share each card, since one small trial leaves most of it idle.
device: gpu
gpus: 0.25
