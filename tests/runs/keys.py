"""Keys in the shapes that services issue, made up at run time."""

import base64
import string
import uuid

HEX = "0123456789abcdef"
ALPHANUMERIC = string.ascii_letters + string.digits


def characters(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


SHAPES = [
    lambda rng: characters(rng, HEX, rng.choice([32, 40, 64])),
    lambda rng: characters(rng, HEX.upper(), 32),
    lambda rng: characters(rng, ALPHANUMERIC, rng.randrange(20, 65)),
    lambda rng: characters(rng, string.ascii_uppercase + string.digits, 20),
    lambda rng: characters(rng, string.ascii_lowercase + string.digits, rng.randrange(24, 41)),
    lambda rng: characters(rng, string.ascii_letters, 34),
    lambda rng: base64.b64encode(rng.randbytes(rng.randrange(24, 49))).decode(),
    lambda rng: base64.urlsafe_b64encode(rng.randbytes(rng.randrange(24, 49))).decode().rstrip("="),
    lambda rng: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
]


def random_key(rng):
    return characters(rng, ALPHANUMERIC, 32)


def key_of_any_shape(rng):
    return rng.choice(SHAPES)(rng)


def survives(key, text):
    """Whether ten characters of it in a row are left."""
    return any(key[start : start + 10] in text for start in range(len(key) - 9))
