"""The handshake and the sessions against a published test vector.

The vector is that for Noise_KK_25519_ChaChaPoly_SHA256 in vectors/cacophony.txt of Cacophony, an independent
implementation of Noise in Haskell (https://github.com/haskell-cryptography/cacophony).
"""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ppdm_mpi.network.secure import handshake
from ppdm_mpi.network.secure.handshake import Greeting, Identity, answer
from ppdm_mpi.network.secure.roster import Roster, SiteKey

PROLOGUE = "4a6f686e2047616c74"
#: The initiator's, then the responder's.
STATIC = (
    "e61ef9919cde45dd5f82166404bd08e38bceb5dfdfded0a34c8df7ed542214d1",
    "4a3acbfdb163dec651dfa3194dece676d437029c62a408b4c5ea9114246e4893",
)
EPHEMERAL = (
    "893e28b9dc6ca8d611ab664754b8ceb7bac5117349a4439a6b0569da977c464a",
    "bbdb4cdbd309f1a1f2e1456967fe288cadd6f712d65dc7b7793d5e63da6b375b",
)
#: Payload and ciphertext: the hello, the reply, and the initiator's first two packets.
MESSAGES = (
    (
        "4c756477696720766f6e204d69736573",
        "ca35def5ae56cec33dc2036731ab14896bc4c75dbb07a61f879f8e3afa4c7944"
        "0177015efc1fe7a37c629af7120a96274e6ab7afcc9261901d0e09ae32a5bb96",
    ),
    (
        "4d757272617920526f746862617264",
        "95ebc60d2b1fa672c1f46a8aa265ef51bfe38e7ccb39ec5be34069f144808843"
        "b274d3429adc47ca093ba63ef90f8da89fda108db471dccfa4894aa7b00003",
    ),
    ("462e20412e20486179656b", "966b05bc69ec01b8454d3160a214e6f24a3d884eb31ec2408af63f"),
    (
        "4a65616e2d426170746973746520536179",
        "012b28ae646ae7830e2c5472cb023eab071c1db3d8413ec69b513b83832f974c2d",
    ),
)


def test_every_byte_is_that_of_the_published_vector(monkeypatch):
    keys = [SiteKey(name, bytes.fromhex(secret)) for name, secret in zip("ab", STATIC, strict=True)]
    roster = Roster(tuple(key.member for key in keys))
    first, second = (Identity(roster, site, key) for site, key in enumerate(keys))
    fresh = (X25519PrivateKey.from_private_bytes(bytes.fromhex(secret)) for secret in EPHEMERAL)
    monkeypatch.setattr(X25519PrivateKey, "generate", lambda: next(fresh))
    monkeypatch.setattr(handshake, "_prologue", lambda *_: bytes.fromhex(PROLOGUE))
    hello, reply, *packets = [tuple(map(bytes.fromhex, pair)) for pair in MESSAGES]

    greeting = Greeting(first, 1, hello[0])
    opener, payload, answered = answer(second, 0, hello[1], reply[0])
    sealer, their_payload = greeting.complete(reply[1])

    assert (payload, greeting.hello) == hello and (their_payload, answered) == reply
    assert [sealer.seal(number, plain) for number, (plain, _) in enumerate(packets)] == [
        c for _, c in packets
    ]
    # The later packet opens first, as after a loss.
    assert [opener.open(number, packets[number][1]) for number in (1, 0)] == [packets[1][0], packets[0][0]]
