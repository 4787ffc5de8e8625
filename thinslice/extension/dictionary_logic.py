"""Console methods specific to DictionarySR: in-plane enlargement, training, parameter search and atom display."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..methods.dictionary.atoms import render_atom_grid
from ..models.dictionary_recipe import BEST_DICTIONARY_FILENAME, SEARCH_TABLE_FILENAME, DictionaryRecipe
from ..models.model_file import MODEL_SUFFIX, load_dictionary
from ..settings import EnlargeOptions
from ..volumes.volume import Volume
from .logic import Logic, start_task
from .paths import StrPath, resolve_path
from .scene import identity, nodes, results
from .scene.search_plots import SearchNodes, plot_search
from .worker import tasks, upsampling_tasks
from .worker.jobs import Job


class DictionaryLogic(Logic):
    """The console interface with sparse coding as the default method."""

    method = "dictionary"

    def enlarge(self, inputNode: Any, factor: int | None = None, **options: Any) -> Any:
        """Enlarge `inputNode` in-plane by `factor` (2 or 4) and return the output node."""
        return self.start_enlarge(inputNode, factor=factor, **options).wait().node

    def start_enlarge(
        self, inputNode: Any, outputNode: Any = None, reference: Any = None, **options: Any
    ) -> Job[results.ResultNodes]:
        """Start `enlarge` as a job. `reference` is the ground truth for PSNR and SSIM."""
        scan = nodes.read_node_scan(inputNode)
        ground_truth = reference and nodes.read_node_scan(reference, inputNode)
        identity.require_same_patient(inputNode, reference)
        results.validate_output_node(outputNode, [inputNode, reference])
        task = upsampling_tasks.EnlargeTask(scan, EnlargeOptions.from_keywords(**options), ground_truth)
        return start_task(task, lambda response: results.store_upsample_response(response, inputNode, outputNode))

    def train(self, volumeNodes: Sequence[Any], path: StrPath, recipe: str = "quick", **changes: Any) -> str:
        """Train a dictionary on `volumeNodes`, write it to `path` and return that path.

        `changes` override fields of `recipe`. If all volumes are thick-slice, it learns from their in-plane detail.
        """
        return self.start_training(volumeNodes, path, recipe, **changes).wait()

    def start_training(
        self, volumeNodes: Sequence[Any], path: StrPath, recipe: str = "quick", **changes: Any
    ) -> Job[str]:
        """Start `train` as a job."""
        dictionary_recipe = DictionaryRecipe.from_name_or_file(recipe, **changes)
        model_path = resolve_path(path, "a file for the dictionary", MODEL_SUFFIX)
        volumes = [nodes.read_node_scan(node) for node in volumeNodes or [None]]
        return start_task(tasks.TrainDictionaryTask(volumes, dictionary_recipe, model_path), lambda _: str(model_path))

    def start_search(
        self, data_directory: StrPath, output_directory: StrPath, arguments: Sequence[str] = ()
    ) -> Job[SearchNodes]:
        """Start the training script's parameter search on `data_directory`, with extra command-line `arguments`."""
        data_path = resolve_path(data_directory, "a folder of images")
        output_path = resolve_path(output_directory, "a folder for the results")
        task = tasks.TrainingScriptTask(["dictionary", "search", str(data_path), str(output_path), *arguments])
        return start_task(
            task,
            lambda _: plot_search(output_path / SEARCH_TABLE_FILENAME, output_path / BEST_DICTIONARY_FILENAME),
            "charts",
        )

    def atoms(self, model: str = "default") -> Any:
        """Add a single-slice volume node that shows the atoms of the dictionary `model`, and return it."""
        dictionary = load_dictionary(str(model))
        atom_grid = Volume(render_atom_grid(dictionary)[None], np.zeros(3), np.eye(3)[::-1])
        return nodes.add_volume(atom_grid, f"{dictionary.name} atoms")
