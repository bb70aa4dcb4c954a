"""Chat templates: Jinja programs that turn a conversation into text. They run in a sandbox."""

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from unitrain.data.text.extra import require_package
from unitrain.errors import ConfigError, DataError
from unitrain.utils.text import read_text

Message = Mapping[str, Any]

SHIPPED = {
    "chatml": """\
{% for message in messages %}
{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
""",
    "plain": """\
{{ bos_token if bos_token != eos_token }}{% for message in messages %}
### {{ message.role | capitalize }}:
{{ message.content }}{{ eos_token if message.role == 'assistant' }}

{% endfor %}
{% if add_generation_prompt %}
### Assistant:
{% endif %}
""",
}
CHOOSE_ONE = (
    "Set data.chat_template=plain, which suits any model; or chatml, for one with the token "
    "<|im_end|>; or the path of a Jinja file."
)
# Today's date would change the tokens from one day to the next. This is Llama 3's own default.
_DATE = datetime.datetime(2024, 7, 26)


def chosen_source(choice: str) -> str:
    if choice in SHIPPED:
        return SHIPPED[choice]
    if not (path := Path(choice).expanduser()).is_file():
        raise ConfigError(f"data.chat_template is {choice}, and there is no such file.", CHOOSE_ONE)
    return read_text(path)


def render(source: str, messages: Sequence[Message], **variables: Any) -> str:
    template = _compiled(source)
    try:
        return str(template.render(messages=messages, documents=None, **variables))
    except Exception as error:  # A template is a program, and can raise anything.
        raise DataError(
            f"The chat template refuses the conversation: {str(error).rstrip('.')}.",
            "Change the conversation, or choose another data.chat_template.",
        ) from None


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> Any:
    """The options, filters and functions are those that transformers gives to a template."""
    require_package("jinja2")
    from jinja2 import TemplateSyntaxError, ext, nodes, sandbox

    class Generation(ext.Extension):
        """Accepts `{% generation %}`. Answers are located the same way with and without it."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise, strftime_now=lambda f: _DATE.strftime(f))
    try:
        return environment.from_string(source)
    except TemplateSyntaxError as error:
        cause = f"The chat template, line {error.lineno}: {str(error.message).rstrip('.')}."
        raise ConfigError(cause, "Correct it, or choose another data.chat_template.") from None


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
