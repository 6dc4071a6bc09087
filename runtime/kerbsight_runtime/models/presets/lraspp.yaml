# torchvision's LR-ASPP.
base: deeplabv3
