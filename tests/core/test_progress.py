import napari_medseg as ms
from napari_medseg.core.progress import COMPILING, report_progress, scale_progress, track_stage


def test_nested_reports_are_scaled_to_an_interval():
    reports = []
    with ms.progress(lambda *report: reports.append(report)), scale_progress("Outer", 0.5, 0.75):
        report_progress("Inner", 0.5)
        report_progress("Inner")
        report_progress(COMPILING)
    assert reports == [("Outer", 0.625), ("Outer", 0.5), (COMPILING, None)]


def test_nested_reports_repeat_the_fraction_of_a_tracked_stage():
    reports = []
    with ms.progress(lambda *report: reports.append(report)), track_stage("Outer") as set_fraction:
        set_fraction(0.25)
        report_progress("Inner", 0.9)
    assert reports == [("Outer", 0), ("Outer", 0.25), ("Outer", 0.25)]
