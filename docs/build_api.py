"""Write api.md from the docstrings. Run it after changing one: python docs/build_api.py"""

import inspect
import re
from pathlib import Path

import stackensemble

PAGE = Path(__file__).with_name("api.md")


def public_objects(module=stackensemble, prefix=""):
    """Every public class and function, by the name under which it is imported."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            found |= public_objects(value, f"{name}.")
        elif inspect.isclass(value) or inspect.isfunction(value):
            found[prefix + name] = value
    return found


def own_methods(cls):
    """The public methods that this package defines."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("stackensemble")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "set_"))}
    methods = {name: inspect.getattr_static(cls, name) for name in sorted(names)}
    return {name: method for name, method in methods.items() if inspect.isfunction(method)}


def call(name, function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def markdown(docstring):
    """Turn numpydoc's sections into lists, and its examples into code."""
    summary, *sections = re.split(r"\n(\w+)\n-{3,}\n", docstring)
    blocks = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            blocks.append(f"```pycon\n{body.strip()}\n```")
        else:
            entries = re.findall(r"^(\S.*)\n((?: +.*\n?)+)", body, re.MULTILINE)
            items = [f"- `{head}`: {' '.join(text.split())}" for head, text in entries]
            blocks.append("\n".join([f"**{title}**\n", *items]))
    return re.sub("(?<!`)``(?!`)", "`", "\n\n".join(blocks))


def build():
    objects = public_objects()
    links = [f"[{name}](#{name.lower().replace('.', '')})" for name in objects]
    blocks = [
        "# API reference",
        "Built from the docstrings by `docs/build_api.py`.",
        ", ".join(links),
    ]
    for name, value in objects.items():
        blocks += [f"## {name}", f"`{call(name, value)}`", markdown(inspect.getdoc(value))]
        for method_name, method in own_methods(value).items() if inspect.isclass(value) else ():
            blocks += [f"#### `{call(method_name, method)}`", markdown(inspect.getdoc(method))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), "utf-8")
