cmake_minimum_required(VERSION 3.16.3)

project(ThinSlice)

# FILL IN BEFORE PUBLISHING: put the repository's owner in place of OWNER in these three lines and in
# ThinSlice.json. The Extensions Index reads them as text, so they cannot use a variable.
set(EXTENSION_HOMEPAGE "https://github.com/OWNER/SlicerThinSlice#readme")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/OWNER/SlicerThinSlice/main/Resources/ThinSlice.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/OWNER/SlicerThinSlice/main/Resources/Screenshots/before-after.png")

set(EXTENSION_CATEGORY "Filtering")
set(EXTENSION_CONTRIBUTORS "The ThinSlice project")
set(EXTENSION_DESCRIPTION "Thin slices from thick-slice MRI, by a trained generator or a sparse dictionary. For research.")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(thinslice)
add_subdirectory(MLPSRGANUpsample)
add_subdirectory(DictionarySR)

slicerMacroBuildScriptedModule(
  NAME ThinSliceScripts
  SCRIPTS Resources/Scripts/train.py
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
