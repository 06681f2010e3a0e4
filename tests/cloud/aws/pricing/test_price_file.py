import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet.cloud.aws.pricing.price_file import LARGEST_FILE_BYTES, PriceFileError, parse_prices, read_prices

HEADER = "region,instance_type,on_demand_usd_per_hour\n"
CLEAN = HEADER + "us-east-1,m5.large,0.096\nus-east-1,p5.48xlarge,55.040\n"
EUROPEAN = CLEAN.replace(",", ";").replace("0.0", "0,0").replace("55.", "55,")


def parse(data, region="us-east-1"):
    return parse_prices(data.encode() if isinstance(data, str) else data, region, "p.csv")


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("Préise\n" + CLEAN).encode("cp1252"),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", ",,\n", "\n,,\n\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", " , ", "|")),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        'EC2 prices,,\n"As of May, 2026"\n\n' + CLEAN + "Total,,55.136\nSource: finance\n",
        CLEAN.replace("0.096", '"0,096"').replace("55.040", "$55.04\u00a0"),
        CLEAN.replace("0.096", "9.6E-02").replace("55.040", "55.04 USD").upper(),
        CLEAN + CLEAN,
        '"On Demand USD per hour","Notes","Instance Type","Region"\n.096,"a\nb",m5.large,us-east-1\n'
        "55.04,,p5.48xlarge,us-east-1",
    ],
    ids=lambda _: "",
)
def test_a_file_as_spreadsheets_save_it_gives_the_same_prices(data):
    assert parse(data).on_demand == {"m5.large": 0.096, "p5.48xlarge": 55.04}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "p.csv:1: no header"),
        (HEADER, "p.csv: there are no prices"),
        (b"PK\x03\x04...", "save it as CSV"),
        (CLEAN + "us-east-1,c5.large,0,085", "p.csv:4: the row has more cells"),
        (CLEAN + "us-east-1,c5.large", "p.csv:4: c5.large has no price"),
        (CLEAN + "c5.large", "p.csv:4: 'c5.large' is not a region"),
        (CLEAN + "us-east-1,large,1", "p.csv:4: 'large' is not an instance type"),
        (CLEAN + "us-east-1,m5.large,0.1", "p.csv:4: m5.large costs 0.1 here and 0.096 on line 2"),
        (CLEAN + '"us-east-1,c5.large,1\nus-east-1,c5.xlarge,2\n', "p.csv:4: a quote is opened"),
        *(
            (CLEAN + f"us-east-1,c5.large,{bad}", "p.csv:4: .* is not a price")
            for bad in ("0", "-1", "nan", "€1", "1e99")
        ),
        (CLEAN.encode() + b"us-east-1,c5.large,0.0\xb85", "p.csv:4: .* is not a price"),
        (HEADER.replace("\n", ",Region\n"), "two columns called region"),
    ],
    ids=lambda _: "",
)
def test_a_bad_file_is_refused_with_its_line(data, message):
    with pytest.raises(PriceFileError, match=message):
        parse(data)


def test_one_region_serves_for_any_with_a_note_but_several_do_not():
    assert (parse(CLEAN).note, "only for us-east-1" in parse(CLEAN, "eu-west-1").note) == ("", True)
    two = CLEAN + "eu-west-1,m5.large,0.107\n"
    assert parse(two, "eu-west-1").on_demand == {"m5.large": 0.107}
    with pytest.raises(PriceFileError, match="none for sa-east-1"):
        parse(two, "sa-east-1")


def test_an_oversized_file_is_refused(tmp_path):
    path = tmp_path / "big.csv"
    path.write_bytes(b"\n" * (LARGEST_FILE_BYTES + 1))
    with pytest.raises(PriceFileError, match="at most 8 MiB"):
        read_prices(path, "us-east-1")


@given(st.integers(0, len(CLEAN)), st.binary(max_size=6))
def test_damage_gives_sound_prices_or_a_message(place, junk):
    try:
        prices = parse(CLEAN[:place].encode() + junk + CLEAN[place:].encode()).on_demand
    except PriceFileError as error:
        prices = {str(error): 1} if str(error).startswith("p.csv") else {}
    assert prices
    assert all(0 < price <= 5000 for price in prices.values())
