name: unet
