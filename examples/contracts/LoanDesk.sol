// SPDX-License-Identifier: UNLICENSED
pragma solidity ^0.8.20;

// `onnxsurgeon solidity` writes this file, for a circuit that was compiled with --reveal label and --commit.
import {ModelVerifier} from "./ModelVerifier.sol";

/// Grants each loan request once, to whoever proves that the model approves the record that a bureau vouched for.
/// It is an example that no one has audited. docs/chain.md explains it.
contract LoanDesk {
    error NotTheBureau();
    error UnknownRequest();
    error AlreadyGranted();
    error WrongRecord();
    error NotApproved();

    event Granted(uint256 indexed request, address indexed borrower);

    ModelVerifier public immutable model;
    address public immutable bureau;
    mapping(uint256 request => bytes32) public commitments;
    mapping(uint256 request => address) public borrowers;

    constructor(ModelVerifier model_, address bureau_) {
        model = model_;
        bureau = bureau_;
    }

    /// The bureau names a request's record, by the commitment that `onnxsurgeon commit` printed.
    function vouch(uint256 request, bytes32 commitment) external {
        if (msg.sender != bureau) revert NotTheBureau();
        commitments[request] = commitment;
    }

    /// The context is built from the sender, so a proof that is copied from a pending transaction fails.
    function claim(uint256 request, bytes calldata proof, uint256[] calldata instances) external {
        if (commitments[request] == 0) revert UnknownRequest();
        if (borrowers[request] != address(0)) revert AlreadyGranted();
        (ModelVerifier.Tensor[] memory outputs,, bytes32 commitment) =
            model.verifyInContext(proof, instances, model.contextHash(context(request, msg.sender)));
        if (commitment != commitments[request]) revert WrongRecord();
        if (keccak256(bytes(outputs[0].labels[0])) != keccak256("approve")) revert NotApproved();
        borrowers[request] = msg.sender;
        emit Granted(request, msg.sender);
    }

    /// The text for `onnxsurgeon prove --context`. It names this desk and its chain, so no other takes the proof.
    function context(uint256 request, address borrower) public view returns (string memory) {
        string memory text = string.concat("request ", _digits(request, 10, 1));
        text = string.concat(text, " by 0x", _digits(uint160(borrower), 16, 40));
        text = string.concat(text, " at 0x", _digits(uint160(address(this)), 16, 40));
        return string.concat(text, " on chain ", _digits(block.chainid, 10, 1));
    }

    /// A number in lower case, with zeros in front if it has fewer digits than `least`.
    function _digits(uint256 number, uint256 base, uint256 least) private pure returns (string memory) {
        bytes memory text;
        for (; number != 0 || text.length < least; number /= base) {
            text = bytes.concat(bytes16("0123456789abcdef")[number % base], text);
        }
        return string(text);
    }
}
