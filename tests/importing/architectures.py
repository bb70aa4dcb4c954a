"""Small, randomly initialised models of well-known architectures, with inputs for any batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn


class Architecture(NamedTuple):
    build: Callable[[], nn.Module]
    inputs: Callable[..., dict]
    """Takes a generator, the batch size and a length."""
    trains: bool = True


def text(rng, batch, length):
    mask = np.arange(length) < length - np.arange(batch)[:, None] % 3
    return {"input_ids": rng.integers(3, 50, (batch, length)), "attention_mask": mask.astype(int)}


def labelled_text(rng, batch, length):
    inputs = text(rng, batch, length)
    return inputs | {"labels": np.where(inputs["attention_mask"], inputs["input_ids"], -100)}


def translation(rng, batch, length):
    return text(rng, batch, length) | {
        "decoder_input_ids": rng.integers(3, 50, (batch, length - 2))
    }


def floats(name, *shape):
    def inputs(rng, batch, length):
        sizes = [length if size is None else size for size in shape]
        return {name: rng.standard_normal((batch, *sizes), np.float32)}

    return inputs


def both(first, second):
    return lambda *arguments: first(*arguments) | second(*arguments)


def hub(model, config=None, **settings):
    def build():
        import transformers

        kind = getattr(transformers, model)
        made = {key: x() if callable(x) else x for key, x in settings.items()}
        return kind(kind.config_class(**(config or {}), **made))

    return build


def timm(name, **settings):
    def build():
        import timm

        return timm.create_model(name, num_classes=5, **settings)

    return build


def llama_with_lora():
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(hub("LlamaForCausalLM", DECODER)(), config)


def mobilenet():
    """With its own initial values, PyTorch's float32 gradients are 1% from its float64 ones."""
    model = hub("MobileNetV2ForImageClassification", depth_multiplier=0.25, image_size=64)()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, 0.5)
            nn.init.ones_(layer.bias)
        elif isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return model


def small_resnet_config():
    import transformers

    return transformers.ResNetConfig(**RESNET, out_features=["stage2"])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            layers = nn.Conv2d(inputs, outputs, 3, padding="same"), nn.BatchNorm2d(outputs)
            return nn.Sequential(*layers, nn.ReLU(inplace=True), nn.Dropout2d(0.1))

        self.down, self.middle, self.merge = block(3, 4), block(4, 8), block(8, 4)
        self.up, self.head = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        x = self.up(self.middle(nn.functional.max_pool2d(skip, 2, ceil_mode=True)))
        x = nn.functional.interpolate(x, skip.shape[2:], mode="bilinear", align_corners=True)
        return self.head(self.merge(torch.cat([skip, x], dim=1)))


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


LAYERS = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32)
ENCODER = dict(LAYERS, vocab_size=50, max_position_embeddings=40)
DECODER = dict(ENCODER, num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True)
VISION = dict(LAYERS, image_size=16, patch_size=4)
RESNET = dict(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
SEQUENCE_TO_SEQUENCE = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in dict(layers=1, attention_heads=2, ffn_dim=32).items()
} | dict(d_model=16)
TOKENS = dict(vocab_size=50, pad_token_id=0, bos_token_id=1, eos_token_id=2)
SMALL, LARGE = floats("pixel_values", 3, 16, 16), floats("pixel_values", 3, 64, 64)
PHOTOS = floats("x", 3, 64, 64)

ARCHITECTURES = {
    "BERT": Architecture(hub("BertForMaskedLM", ENCODER), text),
    "RoBERTa": Architecture(hub("RobertaForSequenceClassification", ENCODER), text),
    "DistilBERT": Architecture(
        hub("DistilBertModel", vocab_size=50, dim=16, n_layers=2, n_heads=2, hidden_dim=32), text
    ),
    "GPT-2": Architecture(hub("GPT2LMHeadModel", TOKENS, n_embd=16, n_layer=2, n_head=2), text),
    "Llama": Architecture(hub("LlamaForCausalLM", DECODER), text),
    "Llama with LoRA": Architecture(llama_with_lora, text),
    "Llama with its loss": Architecture(hub("LlamaForCausalLM", DECODER), labelled_text),
    "Qwen2": Architecture(hub("Qwen2ForCausalLM", DECODER), text),
    "Qwen3": Architecture(hub("Qwen3ForCausalLM", DECODER, head_dim=8), text),
    "Qwen3-MoE": Architecture(
        hub(
            "Qwen3MoeForCausalLM",
            DECODER,
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=8,
            experts_implementation="batched_mm",
        ),
        text,
    ),
    "T5": Architecture(
        hub(
            "T5ForConditionalGeneration",
            dict(vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2),
        ),
        translation,
    ),
    "BART": Architecture(
        hub("BartForConditionalGeneration", SEQUENCE_TO_SEQUENCE, vocab_size=50), translation
    ),
    "Whisper": Architecture(
        hub(
            "WhisperForConditionalGeneration",
            SEQUENCE_TO_SEQUENCE | TOKENS,
            num_mel_bins=8,
            max_source_positions=10,
            decoder_start_token_id=1,
        ),
        both(
            floats("input_features", 8, 20),
            lambda rng, *shape: {"decoder_input_ids": rng.integers(3, 50, shape)},
        ),
    ),
    "wav2vec2": Architecture(
        hub(
            "Wav2Vec2ForCTC",
            LAYERS,
            conv_dim=(8, 8),
            conv_stride=(4, 2),
            conv_kernel=(8, 3),
            num_conv_pos_embeddings=4,
            num_conv_pos_embedding_groups=2,
            layerdrop=0.0,
            apply_spec_augment=False,
        ),
        floats("input_values", 100),
    ),
    "ViT": Architecture(hub("ViTForImageClassification", VISION), SMALL),
    "DINOv2": Architecture(hub("Dinov2ForImageClassification", VISION, drop_path_rate=0.1), LARGE),
    "Swin": Architecture(
        hub(
            "SwinForImageClassification",
            dict(image_size=16, patch_size=2, embed_dim=8, window_size=2),
            depths=[2, 1],
            num_heads=[1, 2],
        ),
        SMALL,
    ),
    "ConvNeXt": Architecture(
        hub("ConvNextForImageClassification", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
        SMALL,
    ),
    "SegFormer": Architecture(
        hub(
            "SegformerForSemanticSegmentation",
            dict(depths=[1] * 4, hidden_sizes=[8, 8, 16, 16], num_attention_heads=[1, 1, 2, 2]),
            decoder_hidden_size=8,
        ),
        LARGE,
    ),
    "CLIP": Architecture(
        hub("CLIPModel", text_config=ENCODER | TOKENS, vision_config=VISION, projection_dim=8),
        both(text, SMALL),
    ),
    "DETR": Architecture(
        hub("DetrForObjectDetection", SEQUENCE_TO_SEQUENCE, backbone_config=small_resnet_config),
        SMALL,
        trains=False,
    ),
    "ResNet": Architecture(hub("ResNetForImageClassification", RESNET), LARGE),
    "MobileNetV2": Architecture(mobilenet, LARGE),
    "EfficientNet": Architecture(
        hub(
            "EfficientNetForImageClassification",
            dict(width_coefficient=0.25, depth_coefficient=0.25, hidden_dim=320, image_size=64),
            initializer_range=0.3,
        ),
        LARGE,
    ),
    "U-Net": Architecture(UNet, floats("x", 3, 15, 15)),
    "nn.TransformerEncoder": Architecture(encoder, floats("src", None, 16)),
    "LSTM": Architecture(
        lambda: nn.LSTM(5, 8, 2, batch_first=True, dropout=0.1, bidirectional=True),
        floats("input", None, 5),
    ),
    "GRU": Architecture(
        lambda: nn.GRU(5, 8, 2, batch_first=True, dropout=0.1, bidirectional=True),
        floats("input", None, 5),
    ),
    "timm ResNet": Architecture(timm("resnet10t", channels=(8, 8, 16, 16)), PHOTOS),
    "timm EfficientNet": Architecture(timm("test_efficientnet", drop_path_rate=0.1), PHOTOS),
    "timm ViT": Architecture(timm("test_vit", img_size=64, depth=2, drop_path_rate=0.1), PHOTOS),
    # The converters were written before any of the following was tried.
    "DeBERTa-v2": Architecture(
        hub(
            "DebertaV2ForSequenceClassification",
            ENCODER,
            relative_attention=True,
            position_buckets=8,
            pos_att_type=["p2c", "c2p"],
        ),
        text,
    ),
    "ModernBERT": Architecture(
        hub("ModernBertModel", ENCODER | TOKENS, cls_token_id=1, sep_token_id=2, local_attention=4),
        text,
    ),
    "Gemma 2": Architecture(hub("Gemma2ForCausalLM", DECODER, head_dim=8, sliding_window=4), text),
    "BLOOM": Architecture(
        hub("BloomForCausalLM", vocab_size=50, hidden_size=16, n_layer=2, n_head=2), text
    ),
    "Mamba": Architecture(
        hub("MambaForCausalLM", vocab_size=50, hidden_size=16, state_size=4, num_hidden_layers=1),
        # Its Python loop over the sequence fixes the length.
        lambda rng, batch, length: text(rng, batch, 6),
    ),
    "BEiT": Architecture(
        hub("BeitForImageClassification", VISION, use_relative_position_bias=True), SMALL
    ),
    "MobileViT": Architecture(
        hub(
            "MobileViTForImageClassification",
            dict(image_size=64, hidden_sizes=[8, 8, 8], num_attention_heads=2),
            neck_hidden_sizes=[8, 8, 8, 8, 8, 8, 16],
        ),
        LARGE,
    ),
    "VideoMAE": Architecture(
        hub("VideoMAEForVideoClassification", VISION, num_frames=4),
        floats("pixel_values", 4, 3, 16, 16),
    ),
    "timm DenseNet": Architecture(timm("densenet121", growth_rate=4, block_config=(2, 2)), PHOTOS),
    "timm NFNet": Architecture(timm("test_nfnet"), PHOTOS),
}
