name: napari-medseg
display_name: MedSeg
visibility: public
categories: [Image Processing, IO, Segmentation, Transformations]
on_activate: napari_medseg.viewer.files.activation:activate

contributions:
  commands:
    - id: napari-medseg.tissue
      title: Tissue classes
      python_name: napari_medseg.viewer.widgets:TissueWidget
    - id: napari-medseg.registration
      title: Registration
      python_name: napari_medseg.viewer.widgets:RegistrationWidget
    - id: napari-medseg.stacks
      title: Stack classification
      python_name: napari_medseg.viewer.widgets:StacksWidget
    - id: napari-medseg.visits
      title: Compare visits
      python_name: napari_medseg.viewer.widgets:VisitsWidget
    - id: napari-medseg.illumination
      title: Illumination correction
      python_name: napari_medseg.viewer.widgets:IlluminationWidget
    - id: napari-medseg.review
      title: Views and scene
      python_name: napari_medseg.viewer.review_widgets:ReviewWidget
    - id: napari-medseg.measurement
      title: Measure regions
      python_name: napari_medseg.viewer.review_widgets:MeasurementWidget
    - id: napari-medseg.read
      title: Open a medical or microscope image
      python_name: napari_medseg.viewer.files.reading:get_reader
    - id: napari-medseg.write_image
      title: Save an image with its geometry
      python_name: napari_medseg.viewer.files.writing:write_image
    - id: napari-medseg.write_labels
      title: Save labels with their geometry
      python_name: napari_medseg.viewer.files.writing:write_labels
    - id: napari-medseg.write_scene
      title: Save layers as a 3D Slicer bundle
      python_name: napari_medseg.viewer.files.writing:write_scene
    - id: napari-medseg.write_directory
      title: Save each layer with its geometry
      python_name: napari_medseg.viewer.files.writing:write_directory
    - id: napari-medseg.shaded_head
      title: Shaded head
      python_name: napari_medseg.viewer.samples:create_head_layers
    - id: napari-medseg.moved_pair
      title: T1 and moved T2
      python_name: napari_medseg.viewer.samples:create_pair_layers
    - id: napari-medseg.raw_particles
      title: Raw particles
      python_name: napari_medseg.viewer.samples:create_particle_layers

  widgets:
    - { command: napari-medseg.tissue, display_name: Tissue classes }
    - { command: napari-medseg.registration, display_name: Registration }
    - { command: napari-medseg.stacks, display_name: Stack classification }
    - { command: napari-medseg.visits, display_name: Compare visits }
    - { command: napari-medseg.illumination, display_name: Illumination correction }
    - { command: napari-medseg.review, display_name: Views and scene }
    - { command: napari-medseg.measurement, display_name: Measure regions }

  menus:
    napari/layers/visualize: [{ command: napari-medseg.review }]
    napari/layers/measure: [{ command: napari-medseg.measurement }]

  configurations:
    viewer:
      title: Viewer
      properties:
        convention:
          title: Convention
          description: "Radiological: the patient's left is on the right of the screen. Neurological: on the left."
          type: string
          enum: [radiological, neurological]
          default: radiological
        reslice:
          title: Reslice oblique scans
          description: Display tilted scans in their true position, and not as their stored slices.
          type: boolean
          default: true
        skip_reader_prompt:
          title: Open medical files without asking
          description: Add MedSeg to the File Readers preferences for NIfTI, NRRD, DICOM and directories.
          type: boolean
          default: true

  readers:
    - command: napari-medseg.read
      accepts_directories: true
      # The last pattern is for DICOM with no extension. "*" would have napari offer the plugin for every file.
      filename_patterns: [
        "*.nii.gz", "*.nii", "*.hdr", "*.img", "*.hdr.gz", "*.img.gz", "*.mgz", "*.mgh", "*.nrrd", "*.nhdr",
        "*.seg.nrrd", "*.mha", "*.mhd", "*.mrc", "*.mrcs", "*.map", "*.mrc.gz", "*.mrcs.gz", "*.map.gz", "*.rec",
        "*.st", "*.dcm", "*.dicom", "*.ima", "*.star", "*.cs", "*.ome.zarr", "*.zarr", "*.tif", "*.tiff", "*.ome.tif",
        "*.ome.tiff", "*.mrb", "*.mrk.json", "*.fcsv", "*[0-9][0-9]",
      ]

  # A name without a suffix gets a writer's first. That is napari's own default, for layers that are not medical.
  writers:
    - command: napari-medseg.write_image
      display_name: Image with its geometry
      layer_types: [image]
      filename_extensions: [
        .tif, .nii.gz, .nii, .mgz, .mgh, .nrrd, .mha, .mrc, .mrcs, .map, .mrc.gz, .mrcs.gz, .map.gz, .rec, .st, .star,
        .ome.zarr, .zarr, .tiff, .ome.tif, .ome.tiff,
      ]
    - command: napari-medseg.write_labels
      display_name: Labels with their geometry
      layer_types: [labels]
      filename_extensions: [
        .tif, .nii.gz, .nii, .mgz, .mgh, .nrrd, .seg.nrrd, .mha, .mrc, .mrcs, .map, .mrc.gz, .mrcs.gz, .map.gz, .rec,
        .st, .ome.zarr, .zarr, .tiff, .ome.tif, .ome.tiff,
      ]
    - command: napari-medseg.write_scene
      display_name: Scene for napari and 3D Slicer
      layer_types: [image*, labels*, points*, shapes*, vectors*]
      filename_extensions: [.mrb]
    - command: napari-medseg.write_directory
      display_name: Directory of layers with their geometry
      layer_types: [image*, labels*, points*, shapes*]

  sample_data:
    - { command: napari-medseg.shaded_head, key: head, display_name: Shaded head (tissue classes) }
    - { command: napari-medseg.moved_pair, key: pair, display_name: T1 and moved T2 (registration) }
    - { command: napari-medseg.raw_particles, key: particles, display_name: Raw particles (stack classification) }
