from kerbsight_runtime.base.images import list_images


def test_a_listing_passes_over_folders_and_stray_files_but_keeps_a_broken_link(tmp_path):
    for name in ("b.PNG", "a.jpg", ".c.png", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "x.png").mkdir()
    (tmp_path / "gone.png").symlink_to("nowhere")
    assert [path.name for path in list_images(tmp_path)] == ["a.jpg", "b.PNG", "gone.png"]
