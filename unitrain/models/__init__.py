"""The shipped models, and pretrained weights for them."""

from unitrain.models.build import build_model
from unitrain.models.config import ModelConfig
from unitrain.models.text.pretrained import load_text_model
from unitrain.models.vision.mobilenet import mobilenet_v2, mobilenet_v3_large, mobilenet_v3_small
from unitrain.models.vision.resnet import ResNet, resnet18, resnet20, resnet34, resnet50, resnet101
from unitrain.models.vision.small_cnn import SmallCNN
from unitrain.models.vision.unet import UNet
from unitrain.models.vision.vit import VisionTransformer, vit_base, vit_small, vit_tiny
from unitrain.models.vision.yolov5 import YOLOv5
from unitrain.models.weights import Weights, read_weights
from unitrain.models.writing import write_weights

__all__ = [
    "ModelConfig",
    "ResNet",
    "SmallCNN",
    "UNet",
    "VisionTransformer",
    "Weights",
    "YOLOv5",
    "build_model",
    "load_text_model",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
    "read_weights",
    "resnet18",
    "resnet20",
    "resnet34",
    "resnet50",
    "resnet101",
    "vit_base",
    "vit_small",
    "vit_tiny",
    "write_weights",
]
