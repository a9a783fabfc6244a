"""Chooses a run's transport: a broker, MPI with or without encryption, or none."""

from __future__ import annotations

import os
from dataclasses import replace

from ppdm_mpi.errors import InputError, explained
from ppdm_mpi.federation.releases import Release
from ppdm_mpi.jobs.console import print_notice
from ppdm_mpi.jobs.options import RunOptions
from ppdm_mpi.jobs.places import Place, identity_of
from ppdm_mpi.network import stop
from ppdm_mpi.network.ledger import Ledger
from ppdm_mpi.network.mpi import meeting
from ppdm_mpi.network.mqtt.address import Address, Certificates
from ppdm_mpi.network.mqtt.transport import BrokerTransport
from ppdm_mpi.network.secure.roster import checked_name
from ppdm_mpi.network.secure.sealed import SealedTransport
from ppdm_mpi.network.site import Company
from ppdm_mpi.network.transport import Alone, Connection, Transport
from ppdm_mpi.network.watchdog import StallWatchdog, Whereabouts

#: No message carries this. It is what encryption leaves in sight.
SEEN_BY_BROKER = Release(
    "times and sizes of messages",
    "The broker could read no message. It saw the sites' network addresses, and when each sent how many "
    "bytes to whom, which hints at the task, the numbers of features and classes, and each site's size.",
    "public",
    "the broker",
    rows="none",
)


def connect(place: Place, options: RunOptions, ledger: Ledger, whereabouts: Whereabouts) -> Connection:
    """Meet the other processes. The caller must `finish` the connection's transport."""
    if options.broker is not None:
        return _join_study(options.broker, place, options, ledger, whereabouts)
    connection = _meet_ranks(place, options, ledger, whereabouts)
    try:
        _check_rank(place, connection.transport)
        return _encrypted(connection, place, options, ledger)
    except (Exception, KeyboardInterrupt) as error:
        failure = explained(error, "starting")
        raise connection.transport.finish(failure, "starting") or failure from failure.__cause__


def asked_to_stop(options: RunOptions) -> bool:
    return options.checkpoint is not None and stop.requested()


def _join_study(
    url: str, place: Place, options: RunOptions, ledger: Ledger, where: Whereabouts
) -> Connection:
    assert place.identity
    files = (
        None if path is None else os.fspath(path) for path in (options.ca, options.cert, options.cert_key)
    )
    address = Address.parse(url, Certificates(*files))
    # Sites that have two studies in hand must never meet with one study's rows here and the other's there.
    if not (study := options.study or place.identity.roster.study):
        raise InputError("the study needs a name, the same at all sites: add --study NAME")
    own = replace(place.identity, study=checked_name(study))
    stop.interrupt_on_termination()
    transport = BrokerTransport(address, own, ledger, options.timeout, where, print_notice)
    who = f"{own.roster.label(own.site)} of {place.count}"
    print_notice(f"This is {who} in the study {study!r}, on the broker {address}")
    print_notice(f"Roster fingerprint: {own.roster.fingerprint}")
    transport.join(options.patience, lambda: asked_to_stop(options))
    company = Company(own.roster.names, authenticated=True, own_users=True)
    return Connection(transport, traffic=transport.traffic, company=company)


def _meet_ranks(place: Place, options: RunOptions, ledger: Ledger, whereabouts: Whereabouts) -> Connection:
    if options.alone:
        return Connection(Alone())
    ranks = meeting.connect(
        options.comm, ledger, options.timeout, place.count, place.site, whereabouts, options.on_warning
    )
    if ranks:
        return ranks
    # With no other ranks to free, a stall is no reason to end someone's script or notebook.
    return Connection(Alone(StallWatchdog(options.timeout, whereabouts) if stop.listening() else None))


def _check_rank(place: Place, transport: Transport) -> None:
    """A process that is one given site needs a rank of its own, with that number."""
    if place.site is None:
        return
    flag, first, second = ("--key", "a.key", "b.key") if place.identity else ("--site", "0", "1")
    if transport.size != place.count:
        raise InputError(
            f"{flag} needs one process for each of the {place.count} sites, and there "
            f"{'is one' if transport.size == 1 else f'are {transport.size}'}. Start them together, as in "
            f"`mpiexec -n 1 ppdm ... {flag} {first} : -n 1 ppdm ... {flag} {second}`"
            + ", or give each --broker"
            * bool(place.identity)
        )
    if transport.rank != place.site:
        given = f"the key of site {place.site}" if place.identity else f"--site {place.site}"
        raise InputError(f"rank {transport.rank} was given {given}. Give each site to one process only")


def _encrypted(connection: Connection, place: Place, options: RunOptions, ledger: Ledger) -> Connection:
    if place.roster is None:
        return connection
    inner = connection.transport
    own = {site: identity_of(site, place, options) for site in range(inner.rank, place.count, inner.size)}
    if inner.size > place.count:
        raise InputError(f"there are {inner.size} ranks, but only the roster's {place.count} sites have keys")
    if inner.rank == 0:
        print_notice(f"Roster fingerprint: {place.roster.fingerprint}")
    sealed = SealedTransport(inner, place.roster, own, ledger)
    sealed.shake_hands()
    return replace(connection, transport=sealed, company=Company(place.roster.names, authenticated=True))
