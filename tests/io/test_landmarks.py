import json

import pytest

import napari_medseg as ms
from napari_medseg import io

EXPECTED = [[3, 2.25, -10.5], [6, 5, 4]]
FCSV_COLUMNS = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"


def format_markups(positions, statuses=("defined", "defined"), **fields):
    points = [
        {"label": "a", "position": position, "positionStatus": status}
        for position, status in zip(positions, statuses, strict=True)
    ]
    return json.dumps({"markups": [{"type": "Fiducial", "controlPoints": points, **fields}]})


def read_text(directory, name, text):
    (directory / name).write_text(text, encoding="utf-8", newline="")
    return io.read_landmarks(directory / name).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n-10.5,2.25,3\n4,5,6\n",
        '\ufeff"Z","Name"," X ","Y"\r\n3,"a, b",-10.5,2.25\r\n6,c,4,5',
        "x;y;z\n-10,5;2,25;3\n4;5;6\n",
        'x,y,z\n"-10,5","2,25",3\n4,5,6\n',
        "x (mm)\ty (mm)\tz (mm)\n\N{MINUS SIGN}10.5\t2.25\t3\n4\t5\t6e0\n",
        "x  y  z\n-10.5  2.25  3\n  4  5  6\n",
        "Landmarks of scan 1,,\n,,\nx,y,z\n-10.5,2.25,3,\n,,\n# checked\n4,5,6,\n\n",
        ",x,y,z\n0,-10.5,2.25,3\n1,4,5,6\n",
        "label,r,a,s\nF-1,10.5,-2.25,3\nF-2,-4,-5,6\n",
        "label,l,p,s\nF-1,-10.5,2.25,3\nF-2,4,5,6\n",
    ],
)
def test_spreadsheet_forms_give_the_same_points(tmp_path, text):
    assert read_text(tmp_path, "a.csv", text) == EXPECTED


def test_2d_points_have_two_columns(tmp_path):
    assert read_text(tmp_path, "a.csv", " ,X,Y\n1,10,20\n") == [[20, 10]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n10.5,40.5,1\n", "Line 2 .* more values"),
        ("x,y\n1,2\n3,\n", "Line 3"),
        ("x,y\n1,2\n3,nan\n", "Line 3 .* 'nan'"),
        ('x,y\n"1,234",2\n', "'1,234'"),
        ("x;y\n1.234;2,5\n", r"'1\.234'"),
        ("1,2\n3,4\n", "no header"),
        ("index,axis-0,axis-1\n0,1,2\n", "no header"),
        ("x (px),y (px)\n1,2\n", "world coordinates"),
        ("x,y,x\n1,2,3\n", "one column for each axis"),
        ("x,y\n", "no points"),
        ("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "Line 4 .* summary row"),
    ],
)
def test_ambiguous_table_is_refused(tmp_path, text, cause):
    with pytest.raises(ms.InputError, match=cause):
        read_text(tmp_path, "a.csv", text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrk.json", format_markups([[-10.5, 2.25, 3], [4, 5, 6]])),
        ("a.MRK.JSON", format_markups([[10.5, -2.25, 3], [-4, -5, 6]], coordinateSystem="RAS")),
        ("a.mrk.json", format_markups([[-10500, 2250, 3000], [4000, 5000, 6000]], coordinateUnits=["um", "UCUM", ""])),
        ("a.fcsv", f'# CoordinateSystem = LPS\n{FCSV_COLUMNS}1,-10.5,2.25,3,0,0,0,1,1,1,0,"a, b",,,2,0\n2,4,5,6\n'),
        ("a.fcsv", f"# CoordinateSystem = 0\n{FCSV_COLUMNS}1,10.5,-2.25,3,0,0,0,1,1,1,0,a,,\n2,-4,-5,6\n"),
        ("a.fcsv", "# columns = label,x,y,z,sel,vis\na,10.5,-2.25,3,1,1\nb,-4,-5,6,1,1\n"),
    ],
)
def test_slicer_markups_give_the_same_points(tmp_path, name, text):
    assert read_text(tmp_path, name, text) == [pytest.approx(point) for point in EXPECTED]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mrk.json", format_markups(["", [4, 5, 6]], ["undefined", "defined"])),
        ("a.fcsv", f"# CoordinateSystem = 1\n{FCSV_COLUMNS}1,0,0,0,0,0,0,1,1,1,0,a,,,0,0\n2,4,5,6,0,0,0,1,1,1,0,a,,\n"),
    ],
)
def test_unplaced_point_is_refused_as_a_landmark_and_omitted_from_markups(tmp_path, name, text):
    with pytest.raises(ms.InputError, match="Point 1"):
        read_text(tmp_path, name, text)
    (node,) = io.read_markups(tmp_path / name)
    assert (node.name, node.points.tolist(), node.labels) == ("a", [[6, 5, 4]], ("a",))
