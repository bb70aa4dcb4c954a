name: vit_small
