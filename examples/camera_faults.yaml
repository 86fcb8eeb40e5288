- label: motor_stripes
  function: examples.camera_faults:motor_stripes
- label: torn_rows
  function: examples.camera_faults:torn_rows
- label: lamp_flare
  function: examples.camera_faults:lamp_flare
- label: swapped_chroma
  function: examples.camera_faults:swapped_chroma
