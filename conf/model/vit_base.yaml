name: vit_base
