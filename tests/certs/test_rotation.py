from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from certs.authority import (
    CertificateError,
    Identity,
    _builder,
    _sign,
    _subject,
    encode_certificates,
    new_authority,
    parse_certificates,
)
from certs.ca_bundle import ca_bundle
from certs.rotation import Bundle, RotationPolicy, is_supplied
from rabbet.serving.settings import ServerSettings
from tests.builders import NOW
from tests.certs.clients import issue_client

DAY = timedelta(days=1)
HOSTS = ("rabbet.kube-system.svc", "127.0.0.1")
ROTATING = RotationPolicy(HOSTS, 30 * DAY, 90 * DAY, rotates_authority=True)
FIXED = RotationPolicy(HOSTS)


def test_stored_certificates_are_left_alone_until_two_thirds_of_their_life():
    bundle = Bundle().renewed(FIXED, NOW)
    assert Bundle.salvaged(bundle.files()).renewed(FIXED, NOW + 59 * DAY) == bundle
    renewed = bundle.renewed(FIXED, NOW + 60 * DAY)
    assert renewed.leaf.expires == NOW + 150 * DAY
    assert renewed.trusted == bundle.trusted


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 72), min_size=100, max_size=100))
def test_callers_one_step_behind_or_ahead_always_trust_the_leaf(pauses):
    now, bundle = NOW, Bundle().renewed(ROTATING, NOW)
    first = bundle.authority
    for hours in pauses:
        now += timedelta(hours=24 + hours)
        before, bundle = bundle, bundle.renewed(ROTATING, now, settled=bundle.authority.certificate)
        for served, trusting in ((bundle, before), (before, bundle)):
            assert now < served.leaf.expires
            assert any(served.leaf.is_signed_by(ca) and now < ca.not_valid_after_utc for ca in trusting.trusted)
        assert len(bundle.trusted) <= 2
    assert first.certificate not in bundle.trusted


def test_a_new_authority_signs_nothing_until_callers_have_it():
    old = Bundle().renewed(ROTATING, NOW).renewed(ROTATING, NOW + 55 * DAY)
    announced = old.renewed(ROTATING, NOW + 61 * DAY)
    assert announced.trusted[1:] == old.trusted
    assert announced.renewed(ROTATING, NOW + 80 * DAY, settled=old.authority.certificate).leaf == old.leaf


def test_an_authority_that_callers_cannot_be_told_of_lasts_ten_years():
    first = Bundle().renewed(FIXED, NOW)
    last = first.renewed(FIXED, NOW + 3650 * DAY)
    assert last.trusted == first.trusted
    assert last.leaf.expires == first.authority.expires
    assert last.renewed(FIXED, NOW + 3652 * DAY) == last


def test_new_hosts_get_a_new_leaf_from_the_same_authority():
    bundle = Bundle().renewed(FIXED, NOW)
    moved = bundle.renewed(RotationPolicy(("elsewhere.svc", "::1")), NOW)
    assert moved.leaf.names_exactly(["::1", "elsewhere.svc"])
    assert moved.trusted == bundle.trusted


@pytest.mark.parametrize("damaged", ["tls.crt", "tls.key"])
def test_a_damaged_leaf_is_replaced(damaged):
    bundle = Bundle().renewed(FIXED, NOW)
    mended = Bundle.salvaged(bundle.files() | {damaged: b"junk"}).renewed(FIXED, NOW)
    assert any(map(mended.leaf.is_signed_by, mended.trusted))
    assert mended.authority == bundle.authority


@pytest.mark.parametrize("damaged", ["ca.crt", "ca.key"])
def test_a_damaged_authority_is_reported_rather_than_overwritten(damaged):
    with pytest.raises(CertificateError, match=f"^{damaged}.*empty the Secret"):
        Bundle.salvaged(Bundle().renewed(FIXED, NOW).files() | {damaged: b"junk"})


def test_a_users_certificate_is_theirs_even_beside_our_old_key():
    theirs = issue_client(new_authority("corp", NOW, DAY), "theirs", NOW, DAY)
    files = Bundle().renewed(FIXED, NOW).files()
    assert not is_supplied(files)
    assert is_supplied(files | {"tls.crt": theirs.chain_pem(), "tls.key": theirs.key_pem()})


def test_a_users_rsa_authority_signs_our_leaves():
    key = rsa.generate_private_key(65537, 2048)
    certificate = _sign(_builder(_subject("corp"), key, NOW, NOW + 999 * DAY).issuer_name(_subject("corp")), key)
    files = Bundle((certificate,), Identity((certificate,), key)).files()
    assert not is_supplied(files)
    assert Bundle.salvaged(files).renewed(FIXED, NOW).leaf.is_signed_by(certificate)


def test_supplied_files_may_have_windows_line_ends_a_mark_and_comments():
    bundle = Bundle().renewed(FIXED, NOW)
    files = {name: pem for name, pem in bundle.files().items() if name != "ca.key"}
    assert is_supplied(files)
    for prefix in (b"\xef\xbb\xbf", b"subject=CN = rabbet\r\n"):
        saved = {name: prefix + pem.replace(b"\n", b"\r\n") for name, pem in files.items()}
        assert Bundle.supplied(saved) == Bundle(bundle.trusted, None, bundle.leaf)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tls.key": b""}, "tls.key is missing"),
        ({"tls.key": new_authority("other", NOW, DAY).key_pem()}, "does not belong"),
        ({"tls.key": new_authority("other", NOW, DAY).key_pem(b"secret")}, "no password"),
        ({"ca.crt": b"junk"}, "ca.crt: expected"),
    ],
    ids=["missing", "mismatched", "encrypted", "junk"],
)
def test_a_fault_in_supplied_files_is_named(change, message):
    with pytest.raises(CertificateError, match=message):
        Bundle.supplied(Bundle().renewed(FIXED, NOW).files() | change)


def test_replicas_with_different_supplied_files_agree_on_the_ca_bundle():
    oldest, old, new = (Bundle((new_authority("corp", NOW, DAY).certificate,)) for _ in range(3))
    published = ca_bundle(new, encode_certificates(old.trusted + oldest.trusted))
    assert parse_certificates(published) == new.trusted + old.trusted
    assert ca_bundle(old, published) == ca_bundle(new, published) == ca_bundle(Bundle(), published) == published


def test_a_host_with_a_scheme_is_refused():
    with pytest.raises(ValueError, match="CERT_HOSTS"):
        ServerSettings(cert_hosts=("https://rabbet.svc",))
