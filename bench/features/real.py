"""Real tables for each loss. Each loader names the R package that published its table."""

import numpy as np

from bench.features.metrics import HUBER_DELTA
from bench.real import Frame, flight_delays, read, to_table
from bench.tables import Table


def doctor_visits() -> Table:
    """A year's visits to a doctor, in the RAND Health Insurance Experiment. From Ecdat."""
    return to_table("doctor_visits", read("Ecdat", "DoctorContacts"), "mdu", classify=False)


def pharmacy_visits() -> Table:
    """Visits to a pharmacy, in a survey of Vietnam in 1997. From Ecdat."""
    return to_table("pharmacy_visits", read("Ecdat", "VietNamI"), "pharvis", classify=False)


def wages() -> Table:
    """A man's weekly wage in the US in 1988. From AER."""
    return to_table(
        "wages", _in_huber_units(read("AER", "CPS1988"), "wage"), "wage", classify=False
    )


def medical_costs() -> Table:
    """A year's medical costs, often 0, in the RAND experiment. From sampleSelection."""
    known = ["plan", "site", "coins", "year", "black", "income", "xage", "female", "educdec"]
    known += ["num", "mhi", "disea", "physlm", "xghindx", "hlthg", "hlthf", "hlthp"]
    frame = read("sampleSelection", "RandHIE")[[*known, "meddol"]]
    return to_table("medical_costs", frame, "meddol", classify=False)


def delays() -> Table:
    """How late or early a flight arrived."""
    return to_table("delays", _in_huber_units(flight_delays(), "delay"), "delay", classify=False)


def minutes_late() -> Table:
    """The same, but 0 for the three flights in five that were not late."""
    frame = flight_delays()
    frame["delay"] = frame["delay"].clip(lower=0)
    return to_table("minutes_late", frame, "delay", classify=False)


def food_share() -> Table:
    """The share of a Spanish household's spending that went on food in 1980. From Ecdat."""
    return to_table("food_share", read("Ecdat", "BudgetFood"), "wfood", classify=False)


def _in_huber_units(frame: Frame, target: str) -> Frame:
    """Scaled so that the peers' fixed delta covers 90% of the errors about the median."""
    y = frame[target]
    return frame.assign(**{target: y * HUBER_DELTA / np.quantile(abs(y - y.median()), 0.9)})
