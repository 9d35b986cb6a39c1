"""The library's errors name their cures as Python keywords. This says them in the command line's terms."""

import re

import click

_OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
_OPT_IN = r"a profile or capabilities=\{'(%s)': True\}"

OPT_INS = ("tools", "structured_output", "reasoning", "image_input", "file_input", "audio_input")
"""The capabilities that `--allow` takes."""

# Each pattern with what takes its place, in order. A row is passed over if it names an option that the
# running command lacks, and a later row may then apply. Patterns hold some of our own words, so that what an
# error quotes from a server or a user stays as it is. A test fails if a row matches no message.
CURES = [
    # Keys, clouds and addresses
    (r" For Entra, pass cloud=Entra\(\)\.", ""),
    (
        r"To send (some|a token) there, pass (them in )?cloud=.*\.$",
        "To send a key there, set PRAVAL_API_KEY.",
    ),
    (r", or pass cloud=\w+\([^)]*\)", ""),
    (r"remove any cloud= and ", ""),
    (r"Without an access token as api_key=, ", ""),
    (r" or (pass )?api_key=", ""),
    (r"pass api_key= to send", "set PRAVAL_API_KEY to send"),
    (r"Pass api_key=\.", "Set PRAVAL_API_KEY beside --base-url, or `api_key_env` in the config file."),
    (r"^api_key (?=[a-z])", "PRAVAL_API_KEY "),
    (r"base_url( and api_key)? cannot apply", "--base-url cannot apply"),
    (r"\b([Pp]ass|[Cc]heck|Set) base_url\b", r"\1 --base-url"),
    (r"(^|(?<=Check that ))base_url ", "--base-url "),
    (r"Check the credentials in headers=\.", "--mcp sends no credentials but those in its URL."),
    (r", or pass an http_client that speaks \w+", ""),
    (r"`config=` or", "--config or"),
    (r"`store=` or", "--store or"),
    (r"`(config|store)=` or ", ""),
    # What a model cannot do
    (_OPT_IN % "|".join(OPT_INS), r"--allow \1"),
    (_OPT_IN % r"\w+", r"`\1 = true` in a profile of the config file"),
    (r"a profile or capabilities=\{'(\w+)': (.*?)\}", r"`\1 = \2` in a profile of the config file"),
    (r"call ainvoke or invoke, or set downgrade", "set downgrade"),
    (r"Call ainvoke, or set downgrade", "Set downgrade"),
    (r"Call ainvoke, or use", "Use"),
    (r"set downgrade='(\w+)'", r"add --downgrade \1"),
    (r"Set downgrade='(\w+)'", r"Add --downgrade \1"),
    (r"[Pp]ass bytes or a Path", "attach a local file"),
    (r"Add CodeExecution\(\) to the tools, or convert", "Convert"),
    # The fields of a request
    (r"response_schema cannot be used: (.*)\. Give a pydantic .*", r"The schema cannot be used: \1."),
    (r"(fit|enforce|under) (the |a )?response_schema", r"\1 the schema"),
    (r"`response_schema`", "--schema"),
    (r"`max_output_tokens`", "--max-output-tokens"),
    (r"(Raise|lower|set) max_output_tokens", r"\1 --max-output-tokens"),
    (r"of max_output_tokens=", "of --max-output-tokens "),
    (r"`temperature`|^temperature(?=:)", "--temperature"),
    (r"`(explicit_)?reasoning(_budget)?`", "--reasoning"),
    (r"reasoning='off'", "--reasoning off"),
    # Limits of time, rate and money
    (r" To wait longer, raise Timeouts\(\w+=\)\.", ""),
    (r", or raise Timeouts\(\w+=\)", ""),
    (r"Timeouts\(total=\)", "its time limit"),
    (r"more than Retry or Timeouts allow", "which is too long. Try again then"),
    (r"tokens_per_minute=", "--tpm "),
    (r"Pass price=Price\(\.\.\.\), or budget in tokens", "Give it a `price` in a profile of the config file"),
    (r"Budget\(cost=([^)]*)\)", r"its $\1 of --max-cost"),
    (r"Budget in tokens, and go on from `partial\.messages`", "Leave out --max-cost to go on"),
    (r"Raise the budget(?=\.|, or (lower|go on))", "Raise --max-cost"),
    (r"Raise max_tool_rounds, or go on from `partial\.messages`", "Tell it to go on"),
    # Batches and the cache
    (r"([Rr]emove|leave out|without) batch=True", r"\1 --batch"),
    (r"use another name, or call delete_map_job first", "give the job up with --forget first"),
    (r"instead, use another name, or call delete_map_job", "instead, give it up with --forget"),
    (r"call settle_map_job\(.*?, batch_id\), with None", "add --settle BATCH_ID once, or --settle none"),
    (r"or pass None if the provider", "or give --settle none if the provider"),
    (r"pass capabilities=\{'batch': True\}", "set `batch = true` in a profile of the config file"),
    (r"pass retry_errors=True", "add --retry-errors"),
    (r"Pass only=True, or use praval\.testing\.recording", "Give --cache another file"),
    (r" Raise max_bytes\.", ""),
    # What only a program can read
    (r", or go on from `partial\.messages`", ""),
    (r", now in `partial`,", ""),
    (
        r" (What [a-z ]+|Any that [a-z ]+|It) (is|are) in [^`.]*`partial\S*",
        "",
    ),
    (r" Use `invoke`, or an agent's `generate`,[^.]*\.", ""),
    (r"Give a file that Agent\.save wrote", "Give a file that --history wrote"),
    (r"Save to another path, or pass overwrite=True", "Choose another --history"),
    (r"`pending\(run_id\)` lists", "`praval approvals list` lists"),
    (r"Give its `run_id`", "Give the id of its run"),
    (
        r"use `retry` if it is a worker's, and `resume`",
        "use `praval runs retry` for a worker's, and resume it",
    ),
]


def in_shell_terms(message: str) -> str:
    """The message, with the option, variable or config key in place of each keyword of the library."""
    for pattern, cure in cures_for(_running_command()):
        message = re.sub(pattern, cure, message)
    return message


def cures_for(command: click.Command | None) -> list[tuple[str, str]]:
    """The rows that name no option which the command lacks."""
    parameters = command.params if command else []
    options = {option for parameter in parameters for option in parameter.opts}
    return [(pattern, cure) for pattern, cure in CURES if options.issuperset(_OPTION.findall(cure))]


def _running_command() -> click.Command | None:
    context = click.get_current_context(silent=True)
    if context is None:
        return None
    root = context.find_root()
    command = root.command
    if isinstance(command, click.Group) and root.invoked_subcommand:
        return command.get_command(root, root.invoked_subcommand)
    return command
