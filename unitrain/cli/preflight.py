"""Refusing a training that is to run later or elsewhere, by its settings alone."""

from unitrain.backend import Device
from unitrain.backend.registry import fitting_backends
from unitrain.cli.arguments import Arguments
from unitrain.cli.launch import checked_launch, require_even_shares
from unitrain.cli.tasks import require_suitable_data, shipped_task
from unitrain.config.schema import Config


def require_trainable(config: Config, arguments: Arguments, hosts: int) -> None:
    """It needs neither the framework, the cards nor the data, which may be absent here."""
    device = Device.parse(config.device)
    fitting_backends(config.backend, device)
    cards = 1 if config.devices == 1 else len(checked_launch(config, device).cards)
    # The model zoo's batch is multiplied by the cards once they are known.
    if arguments.card_batch is None:
        require_even_shares(config, hosts * cards)
    require_suitable_data(config, shipped_task(config), f"model={config.model.name}")
