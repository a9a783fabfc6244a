"""`ppdm keygen` and `ppdm roster`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from ppdm_mpi.cli.options import json_option
from ppdm_mpi.cli.output import emit
from ppdm_mpi.jobs.keys import key_paths, make_key, make_roster
from ppdm_mpi.network.secure.roster import key_fingerprint
from ppdm_mpi.storage.keys import read_roster


@click.command()
@click.argument("name")
@click.option("-o", "--output", "folder", default=".", metavar="DIR", help="The folder (default: this one).")
@json_option
def keygen(name: str, folder: str, as_json: bool) -> None:
    """Make a site's key pair, once.

    NAME.key stays at the site. NAME.pub goes to the study's coordinator, for the roster.
    """
    fingerprint = key_fingerprint(make_key(name, folder))
    secret, public = map(str, key_paths(name, folder))
    text = (
        f"Wrote {secret}, which must stay at this site, and {public}, for the study's coordinator.\n"
        f"Key fingerprint: {fingerprint}"
    )
    emit({"name": name, "key": secret, "public_key": public, "fingerprint": fingerprint}, text, as_json)


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="The roster to write.")
@click.option(
    "--study", default="", metavar="NAME", help="Names the study, for a roster that serves only one."
)
@click.option("--overwrite", is_flag=True, help="Replace a different roster.")
@json_option
def roster(files: Sequence[str], output: str | None, study: str, overwrite: bool, as_json: bool) -> None:
    """List a study's sites, or show a roster.

    FILES are the sites' public keys, in site order. Without -o, FILES is one roster to show.

    \b
    Example:
      ppdm roster cleveland.pub va.pub zurich.pub -o roster.json
    """
    if output is None and (len(files) > 1 or study):
        raise click.UsageError("Missing option '-o' / '--output'.")
    found = read_roster(files[0]) if output is None else make_roster(files, output, study, overwrite)
    keys = [key_fingerprint(member) for member in found.members]
    lines = [f"{key}  {found.label(site)}" for site, key in enumerate(keys)]
    lines += ["", f"Study: {found.study}"] if found.study else [""]
    lines += [f"Roster fingerprint: {found.fingerprint}"]
    if output is not None:
        lines += [
            f"Wrote {output}. Send it to every site, and compare its fingerprint with each by telephone."
        ]
    sites = [{"name": name, "fingerprint": key} for name, key in zip(found.names, keys, strict=True)]
    emit({"study": found.study, "fingerprint": found.fingerprint, "sites": sites}, "\n".join(lines), as_json)
