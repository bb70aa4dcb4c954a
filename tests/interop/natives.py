"""One small network in each framework's own layers, and each framework's own training loop."""

import numpy as np


def native_cnn(backend_name, dropout=0.0):
    """The same weights each time."""
    if backend_name == "paddle":
        import paddle
        from paddle import nn

        paddle.seed(1)
        layers = nn.Conv2D(1, 4, 3, padding=1, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU()
        return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), nn.Linear(96, 3))
    import mindspore as ms
    from mindspore import nn

    ms.set_seed(1)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU()
    return nn.SequentialCell(*layers, nn.Flatten(), nn.Dropout(p=dropout), nn.Dense(96, 3))


def weights_of(model):
    return {name: np.array(x.numpy()) for name, x in model.state_dict().items()}


def native_outputs(backend_name, model, images, training=False):
    if backend_name == "paddle":
        import paddle

        model.train() if training else model.eval()
        return model(paddle.to_tensor(images)).numpy()
    import mindspore as ms

    return np.array(model.set_train(training)(ms.Tensor(images)).asnumpy())


def train_natively(backend_name, model, batches, lr, jit=False):
    """Momentum on cross entropy, with nothing of unitrain. Return the losses."""
    if backend_name == "paddle":
        import paddle

        model.train()
        optimizer, losses = paddle.optimizer.Momentum(lr, 0.9, model.parameters()), []
        forward = paddle.jit.to_static(model, full_graph=True) if jit else model
        for batch in batches:
            labels = paddle.to_tensor(batch["label"], "int64")
            logits = forward(paddle.to_tensor(batch["image"]))
            loss = paddle.nn.functional.cross_entropy(logits, labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
        return losses
    import mindspore as ms

    optimizer = ms.nn.Momentum(model.trainable_params(), lr, 0.9)
    cell = ms.nn.WithLossCell(model, ms.nn.CrossEntropyLoss())
    step = ms.nn.TrainOneStepCell(cell, optimizer).set_train()
    call = step.compile_and_run if jit else step
    return [float(call(ms.Tensor(b["image"]), ms.Tensor(b["label"]))) for b in batches]
