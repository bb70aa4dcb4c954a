name: vit_tiny
