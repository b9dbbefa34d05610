#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Make a man page from a template, the manual in docs/ and dsctl's own help.

    expand.py SCDOC DSCTL DOCS TEMPLATE OUTPUT

A template is scdoc, with these lines beside it:

    @text FILE             what a page of DOCS says before its first heading
    @section FILE TITLE    one of its sections
    @sections FILE         all its sections that no template of this folder names
    @verbs                 `dsctl help` for every verb
    @fields                `dsctl help fields`
"""
import re
import subprocess
import sys
from pathlib import Path

MAN_PAGES = {"dsctl.md": "*dsctl*(1)", "protocol.md": "*dsd-protocol*(7)",
             "records.md": "*dsd-protocol*(7)", "service.md": "*dsd*(8)"}


def escape(text: str) -> str:
    return re.sub(r"([\\*_])", r"\\\1", text)


def inline(text: str) -> str:
    """Markdown's code, bold text and links."""
    parts = re.split(r"(`[^`]+`|\*\*.+?\*\*|\[(?:`[^`]+`|[^]`])+\]\([^)]+\))", text)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            parts[index] = escape(part)
        elif link := re.fullmatch(r"\[(.+)\]\((?:\.\./)*([^#)]*).*\)", part):
            name = Path(link[2]).name
            where = MAN_PAGES.get(name, f"_{escape(name)}_")
            parts[index] = inline(link[1]) + (f" ({where})" if name and name not in link[1] else "")
        else:
            words = part[1:-1] if part[0] == "`" else part[2:-2].replace("`", "")
            parts[index] = f"*{escape(words)}*"
    return "".join(parts)


def literal(lines: list[str]) -> str:
    return "```\n" + "".join(line.replace("\\", "\\\\") + "\n" for line in lines) + "```"


def cells_of(row: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def table(lines: list[str]) -> list[str]:
    """Long cells do not fit a terminal, so each row becomes a term and its description."""
    head, _, *rows = map(cells_of, lines)
    entries = []
    for term, *cells in rows:
        said = [f"{title[0].upper()}{title[1:]}: {cell}" if title and len(head) > 2 else cell
                for title, cell in zip(head[1:], cells) if cell]
        entries.append(f"{inline(term)}\n\t{inline('. '.join(said))}" if said else inline(term))
    return entries


def markdown(text: str) -> list[str]:
    blocks = []
    for match in re.finditer(r"(?ms)^```.*?^```|^[^\n]+(?:\n(?!```)[^\n]+)*", text):
        block, lines = match[0], match[0].split("\n")
        if block.startswith("```"):
            blocks.append(literal(lines[1:-1]))
        elif block.startswith("|"):
            blocks += table(lines)
        elif block.startswith("#"):
            blocks.append("## " + block.lstrip("# ").replace("`", ""))
        elif items := re.split(r"(?m)^(?:-|\d+\.) ", block)[1:]:
            blocks.append("\n".join("- " + inline(" ".join(item.split())) for item in items))
        else:
            blocks.append(inline(" ".join(block.split())))
    return blocks


def sections(path: Path) -> dict[str, list[str]]:
    """By title. What comes before the first heading has none."""
    first, *rest = re.split(r"(?m)^## (.*)\n", path.read_text("utf-8").split("\n", 1)[1])
    found = {"": markdown(first)}
    for title, text in zip(rest[::2], rest[1::2]):
        plain = title.replace("`", "")
        heading = f"## {plain}" if title.startswith("`") else f"# {plain.upper()}"
        found[title] = [heading, *markdown(text)]
    return found


def dsctl_help(dsctl: str, *words: str) -> str:
    return subprocess.run([dsctl, "help", *words], check=True, stdout=subprocess.PIPE,
                          encoding="utf-8").stdout


def two_columns(lines: list[str]) -> list[str]:
    rows = (re.split(r"  +", line.strip(), maxsplit=1) for line in lines)
    return [f"*{escape(term)}*\n\t{inline(text)}" for term, text in rows]


def verbs(dsctl: str) -> list[str]:
    """SPEC and the options that every verb takes are left out: the page has them once."""
    _, _, listing, common, _ = dsctl_help(dsctl).split("\n\n")
    shared = set(re.findall(r"--[a-z-]+", common)) - {"--json"}
    blocks = []
    for line in listing.splitlines()[1:]:
        name = line.split()[0]
        usage, *parts = dsctl_help(dsctl, name).strip().split("\n\n")
        blocks += [f"## {name}", f"*{escape(usage.removeprefix('Usage: '))}*"]
        for part in parts:
            title, *lines = part.split("\n")
            if title.lower().endswith("options:"):
                blocks += two_columns([line for line in lines
                                       if re.findall(r"--[a-z-]+", line)[0] not in shared])
            elif title != "SPEC:":
                blocks.append(literal([title, *lines]) if re.search(r"(?m)^ ", part) else
                              inline(" ".join(part.split())))
    return blocks


def expand(line: str, dsctl: str, docs: Path, templates: Path) -> list[str]:
    verb, *words = line.split(" ", 2)
    if verb == "@verbs":
        return verbs(dsctl)
    if verb == "@fields":
        return two_columns(dsctl_help(dsctl, "fields").splitlines()[1:])
    page = sections(docs / words[0])
    if verb == "@sections":
        named = {line for path in templates.glob("*.scd") for line in path.read_text().split("\n")}
        return [block for title, blocks in page.items() for block in blocks
                if title and f"@section {words[0]} {title}" not in named]
    title = "" if verb == "@text" else words[1]
    if title not in page:
        sys.exit(f"docs/{words[0]} has no section '{title}'; update `{line}` in {templates}")
    return page[title]


def main(scdoc: str, dsctl: str, docs: str, template: str, output: str) -> None:
    text = re.sub(r"(?m)^@.*", lambda line: "\n\n".join(
        expand(line[0], str(Path(dsctl).resolve()), Path(docs), Path(template).parent)),
        Path(template).read_text("utf-8"))
    done = subprocess.run([scdoc], input=text.encode(), stdout=subprocess.PIPE)
    if done.returncode:
        Path(output + ".scd").write_text(text, "utf-8")
        sys.exit(f"scdoc refused {output}.scd")
    Path(output).write_bytes(done.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
