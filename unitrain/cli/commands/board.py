"""`board`: start or stop TensorBoard or MindInsight."""

from unitrain.config.loading import ResolvedConfig
from unitrain.monitor.board import server
from unitrain.utils.terminal import show


def run(resolved: ResolvedConfig, action: str) -> int:
    config = resolved.config.board
    if action == "start":
        address = server.start(config)
        show(f"{config.viewer} shows {config.folder} at {address}")
        workspace = f", with board.workspace={config.workspace}" if config.workspace else ""
        show(f"`unitrain board stop` ends it{workspace}.")
    elif addresses := server.stop(config):
        show(f"Stopped {' and '.join(addresses)}")
    else:
        where = f" on port {config.port}" if config.port else ""
        show(f"No viewer that was started from this workspace is running{where}.")
    return 0
