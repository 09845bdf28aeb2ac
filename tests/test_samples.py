import runpy
from pathlib import Path

import pandas as pd
from support import SAMPLES, close


def test_the_script_makes_the_samples():
    runpy.run_path(str(SAMPLES / "generate.py"))["write_samples"](Path())
    made = sorted(Path().glob("*.csv"))
    assert [path.name for path in made] == sorted(path.name for path in SAMPLES.glob("*.csv"))
    for path in made:
        pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(SAMPLES / path.name))


def test_the_stand_ins_have_the_published_figures():
    people, students = (
        pd.read_csv(SAMPLES / f"{n}.csv") for n in ("biometricdata", "StudentData3")
    )
    assert (len(people), len(students)) == (25_000, 95)
    got = [*people.mean(), *people.std(ddof=0), people.corr().Height.Weight]
    close(got, [67.9931, 127.0794, 1.9016, 11.6607, 0.5029], 0, 5e-5)
    got = [*students.mean(), *students.std(ddof=0), *students.corr().BU_GPA[:2]]
    close(got, [1282.4211, 3.4968, 2.9943, 112.7056, 0.4035, 0.6129, 0.269, 0.4015], 0, 5e-5)
    assert (students.max() <= [1600, 4, 4]).all()
